"""The former home of `describe_training`."""

from pc3d.reporting.training_summary import describe_training as describe_training
