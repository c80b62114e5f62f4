"""Training data: photos, rendered clips, the style image and the replay buffer."""
