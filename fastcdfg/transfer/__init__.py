"""Projections that carry one camera's vectors into a space shared with another's."""
