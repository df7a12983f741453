"""A detector for one camera: fitted on its normal clips, then scoring files or a live stream."""
