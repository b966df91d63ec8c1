"""Arrow IPC files and streams, and the folders of Hugging Face."""
