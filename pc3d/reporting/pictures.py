"""The former home of `describe_pixel_training`."""

from pc3d.reporting.training_summary import describe_pixel_training as describe_pixel_training
