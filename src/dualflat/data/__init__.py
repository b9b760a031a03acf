"""Arrays, frames and files as one source of batches."""
