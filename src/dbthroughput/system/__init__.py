"""What the operating system provides: processes, files and facts about the machine."""
