"""The code that runs segmenters stored in model format 1, which pc3d 0.2 and earlier trained.

Nothing trains such a model now. The numbers in this package are not settings, because the stored
weights depend on them.
"""
