"""The viewer's side of training a style from an image. Training itself runs in `train`, in another process."""
