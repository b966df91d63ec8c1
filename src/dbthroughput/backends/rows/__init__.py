"""What the formats share whose record is a row with named fields."""
