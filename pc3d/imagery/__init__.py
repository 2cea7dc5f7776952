"""Orthophotos: reading them, laying them on the cloud, and what they show of each crown."""
