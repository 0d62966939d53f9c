"""Running a pipeline: its options, bad samples, allocation and collation. Internal."""
