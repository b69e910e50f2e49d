"""What every other part uses: argument checks, arrays, and tensors on a GPU."""
