"""The .ftx file format."""
