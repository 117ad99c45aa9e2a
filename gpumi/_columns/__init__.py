"""Rules that turn values into small integer codes."""
