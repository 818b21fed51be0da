"""Measuring rankings against labels."""
