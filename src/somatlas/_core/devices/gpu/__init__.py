"""The kernels of a PyTorch device: fused ones in Triton where it runs, and plain PyTorch elsewhere."""
