import os

# Tests count compilations, and leave the user's cache alone. Their child processes inherit this.
os.environ["NORMFUSE_CACHE_DIR"] = "off"
