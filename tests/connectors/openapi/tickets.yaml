openapi: 3.0.3
info: { title: Tickets, version: 1.0 }
servers:
  - url: /{version}
    variables: { version: { default: v1 } }
paths:
  /tickets:
    get:
      operationId: listTickets
      parameters:
        - { name: labels, in: query, schema: { type: array, items: { type: string } } }
        - { name: ids, in: query, explode: false, schema: { type: array, items: { type: integer, format: uint64 } } }
        - { name: filter, in: query, style: deepObject, schema: { properties: { state: { enum: [on, off] } } } }
        - { name: page, in: query, schema: { properties: { size: { type: integer } } } }
        - { name: $top, in: query, schema: { type: integer, nullable: true, minimum: 0, exclusiveMinimum: true } }
        - { name: X-Tenant, in: header, required: true, schema: { type: string } }
        - { name: Sudo, in: header, schema: { type: string } }
    head:
      operationId: probe
  /tickets/{id}:
    parameters:
      - { name: id, in: path, required: true, schema: { type: integer } }
    get:
      operationId: getTicket
      summary: Get a ticket
      responses:
        200:
          headers: { ETag: { schema: { type: string } } }
          content: &ticket
            application/json: { schema: { $ref: "#/components/schemas/Ticket" } }
    put:
      operationId: replaceTicket
      parameters:
        - { name: If-Match, in: header, schema: { type: string } }
      requestBody: { required: true, content: *ticket }
    patch:
      operationId: updateTicket
      requestBody:
        content:
          application/merge-patch+json: { schema: { $ref: "#/components/schemas/Ticket" } }
  /tickets/{ticket}/comments:
    parameters:
      - { name: ticket, in: path, required: true, schema: { type: integer } }
    get:
      operationId: listComments
    post:
      operationId: addComment
      summary: Add a comment
      tags: [comments]
      parameters:
        - { name: Idempotency-Key, in: header, schema: { type: string } }
      requestBody:
        required: true
        content:
          application/xml: { schema: { type: object } }
          application/json: { schema: { properties: { text: { type: string } } } }
  /tickets/{id}/files:
    post:
      operationId: attach
      requestBody:
        content: { multipart/form-data: {} }
components:
  schemas:
    Ticket:
      type: object
      required: [id, title]
      properties:
        id: { type: integer, readOnly: true }
        title: { type: string, example: Late }
        state: { type: string, nullable: true, enum: [open, closed] }
