"""Predicts abnormal behaviour from object tracks with N-ary trees (Duque, Santos and Cortez, 2006)."""
