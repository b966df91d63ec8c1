"""Making, copying and inspecting databases."""
