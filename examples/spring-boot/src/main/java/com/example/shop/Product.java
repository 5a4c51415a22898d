package com.example.shop;

import java.time.LocalDateTime;

public record Product(Long id, Long shopId, String title, String note, Integer cents, LocalDateTime updatedAt) {
}
