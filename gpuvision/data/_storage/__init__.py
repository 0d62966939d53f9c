"""Reading files wherever they are: on a disk, behind a URL, or compressed."""
