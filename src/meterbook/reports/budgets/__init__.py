"""What has been spent under each budget."""
