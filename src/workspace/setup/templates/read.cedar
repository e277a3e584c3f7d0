// The server declares that this tool only reads, so every person and agent may call it.
// Once you edit this file, importing again leaves it alone.

permit (principal, action == Action::"propose", resource);
