"""Trunk defects in photos and video: finding, outlining, following and measuring them."""
