"""ReDiTT beside BG/NBD and boosted trees, on logs whose sequences end."""
