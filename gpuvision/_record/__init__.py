"""From callers' samples to pending images, and from those back to arrays and batches. Internal."""
