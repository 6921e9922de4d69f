"""The Blueprint: pages for people, JSON for programs, and metrics for Prometheus."""

from .blueprint import create_blueprint

__all__ = ["create_blueprint"]
