"""A loader in the forms that trainers expect."""
