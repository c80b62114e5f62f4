"""The user interface: input bindings, locomotion, the menu and the other overlays."""
