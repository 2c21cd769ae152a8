"""Network layers that both models use."""
