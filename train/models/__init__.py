"""The style networks, the loss network and the discriminator."""
