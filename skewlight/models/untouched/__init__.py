"""Models as their own libraries call them. Nothing here may import an adapter.

Registration checks every adapter against these, and explains one as a black box where they differ.
"""
