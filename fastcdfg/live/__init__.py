"""Watching a camera for months: reading it, surviving its outages and reporting what happens."""
