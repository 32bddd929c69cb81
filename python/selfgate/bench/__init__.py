"""`selfgate bench`: the kernels beside their peers."""
