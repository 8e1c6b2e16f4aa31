"""The resources, labels and conditions through which users and our two processes talk."""
