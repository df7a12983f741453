"""Races each stage of fastcdfg against its fastest peer."""
