"""Compiling ahead of time. The caller traces; threads or an executor's workers compile."""
