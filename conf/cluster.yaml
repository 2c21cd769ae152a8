# For GPU nodes. Devices and nodes come from the launcher.
trainer: {accelerator: cuda, progress: false}
