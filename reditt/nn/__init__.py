"""The networks. Nothing here imports FAISS, pandas or Lightning."""
