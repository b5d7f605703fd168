"""Which code runs on which device, and what is known of toolkits and drivers. No input or output."""
