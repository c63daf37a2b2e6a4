"""Caffe's forward pass in plain NumPy: the one deliberate second implementation.

It shares no geometry or weight mapping with the converter, so that a mistake there
cannot verify.
"""
