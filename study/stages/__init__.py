"""What each kind of stage computes. A function here reads its `Job`, and fills a folder for the store."""
