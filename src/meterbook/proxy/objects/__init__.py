"""What calls leave at a provider: files, batches, stored responses and the like."""
