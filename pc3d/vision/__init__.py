"""Running networks on images: masks, instances and crown outlines."""
