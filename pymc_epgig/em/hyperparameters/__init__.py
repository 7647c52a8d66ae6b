"""What is learned before a path is fitted: the blocks' strengths and the levels' variances."""
