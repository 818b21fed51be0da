"""The routes of PowerContext's API, which programs written for it rely on."""
