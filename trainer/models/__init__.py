"""The networks. Each is a plain `nn.Module` from conditioned windows to logits."""
