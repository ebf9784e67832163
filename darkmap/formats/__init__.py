"""Readers and writers for annotation formats and saved detections, one module for each format.

Pixel coordinates are 0-based in memory. The readers and writers of 1-based formats shift them.
"""
