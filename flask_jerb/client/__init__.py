"""What an app does with jobs: define, enqueue, inspect and manage them."""
