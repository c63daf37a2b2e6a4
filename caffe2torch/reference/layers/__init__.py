"""The formulas of stock Caffe's layers."""
