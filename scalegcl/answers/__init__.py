"""What is asked of finished vectors: classes, and nearest nodes."""
