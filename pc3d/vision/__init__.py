"""Running networks on images: sliding windows, masks and instances."""
