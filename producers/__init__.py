"""Where events come from: files, the simulator, and the publisher that sends them."""
