"""Integrations with other tools. Each imports only its own dependencies."""
